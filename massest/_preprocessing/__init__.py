"""Read, sample and encode tables: data frames, dtypes, categories and missing values."""
