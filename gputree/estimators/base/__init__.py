"""The base classes, mixins and parameter handling that the estimators share."""
