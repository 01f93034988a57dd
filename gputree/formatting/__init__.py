"""Conditions, text formatting and result tables shared by exports, inspection and reports."""
