"""The scikit-learn estimators, and the functions that take or return one.

Pickles name the module of an estimator's class, so those modules must keep their names.
"""
