"""Reading the tables that people have: CSV, TSV, ARFF and LIBSVM."""
