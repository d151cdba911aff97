"""Ops: primitives declared once, with their derivatives, and everything composed from them."""
