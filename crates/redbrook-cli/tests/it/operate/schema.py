"""Prints the job files that a schema refuses, of the repository's and those named: schema.py SCHEMA [FILE...]."""

import json
import sys
from pathlib import Path

import yaml
from jsonschema import Draft7Validator


class Loader(yaml.SafeLoader):
    """Leaves times as text, as YAML 1.2 does."""


Loader.add_constructor("tag:yaml.org,2002:timestamp", Loader.construct_yaml_str)

schema = json.loads(Path(sys.argv[1]).read_text())
Draft7Validator.check_schema(schema)
files = [*Path("cases").glob("*/*/job.yaml"), *Path("examples").glob("*.yaml"), *map(Path, sys.argv[2:])]
assert len(files) > 30
for file in files:
    if errors := list(Draft7Validator(schema).iter_errors(yaml.load(file.read_bytes(), Loader))):
        print(file)
        print(file, errors[0].message, file=sys.stderr)
