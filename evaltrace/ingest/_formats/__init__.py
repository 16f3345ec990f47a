"""The file formats that we read. Each turns a document into spans and log records."""
