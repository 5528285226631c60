"""The files of a stored graph that are read without importing Beam, which `graph.build` needs."""

INPUT_PROFILE_FILE_NAME = "input_profile.parquet"
