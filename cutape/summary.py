"""Logs for TensorBoard."""

from cutape._summary import SummaryWriter, create_file_writer, flush, record_if, scalar

__all__ = ["SummaryWriter", "create_file_writer", "flush", "record_if", "scalar"]
