"""Derivatives: tapes record ops, and replay their rules as ops."""
