"""Exact path-dependent SHAP values of trees."""
