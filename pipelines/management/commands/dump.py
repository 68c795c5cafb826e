import json
from argparse import ArgumentParser
from typing import Any

from contexts.management.base import ContextCommand
from pipelines.definitions.files import dump_yaml
from pipelines.services.applying import stored_documents
from pipelines.services.file_schema import file_schema


class Command(ContextCommand):
    help = "Print the stored models, webhooks, pipelines and schedules as YAML that `apply` reads."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--schema", action="store_true", help="print a JSON Schema of such files, for editors")

    def handle(self, *args: Any, schema: bool, **options: Any) -> None:
        self.stdout.write(json.dumps(file_schema(), indent=2) if schema else dump_yaml(stored_documents()))
