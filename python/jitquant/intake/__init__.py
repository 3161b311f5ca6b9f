"""What users hand over: modules that may need compiling, batches and files of data."""
