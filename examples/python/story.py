"""A chronicle that grows by appending. It needs no database: its page lives in this process."""

from contexts.bank import ContextBank, StorageMode
from contexts.core import ContextWindow
from pipelines.engine import Content, Pipe, Pipeline
from pipelines.providers import PreviewModel


def record_event(content: Content) -> None:
    content.context.add_lore_book_entry("chronicle", content.text, weight=7)


record = (
    Pipe()
    .pull_global_context()
    .set_page_key("story")
    .set_transformation_function(record_event)
    .enable_append_lore_book_scheme()
    .update_pipeline_context_on_exit()
)
narrate = (
    Pipe(PreviewModel())
    .set_system_prompt("Continue the story.")
    .set_user_prompt("What happens next?")
    .pull_pipeline_context()
    .auto_inject_context("Stay true to these events.")
)
story = Pipeline().add(record).add(narrate).use_global_context("story")

ContextBank.emplace("story", ContextWindow(), mode=StorageMode.MEMORY_ONLY)
story.execute("The lamp went out.")
print(story.execute("A ship struck the reef.").text)
