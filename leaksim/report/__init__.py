"""Reports: the result records and their renderings."""
