"""Locale-aware parsing of text columns into numbers, dates, booleans and categories."""
