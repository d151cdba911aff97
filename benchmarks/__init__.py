"""Measurements of cutape beside other engines."""
