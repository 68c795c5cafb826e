"""Several page keys give a pipe a MiniBank, and its changes reach the next pipe and the pages."""

from contexts.bank import ContextBank, StorageMode
from contexts.core import ContextWindow
from pipelines.engine import Content, Pipe, Pipeline
from pipelines.providers import PreviewModel


def apply_move(content: Content) -> None:
    pages = content.workspace_context.context_map
    verb, _, thing = content.text.partition(" ")
    pages["player"].increment("turn")
    if verb == "go":
        pages["player"].add_lore_book_entry("location", thing)
    elif verb == "take":
        pages["inventory"].add_lore_book_entry(thing, "carried")
    elif verb == "use":
        pages["inventory"].lore_book_keys.pop(thing, None)


move = (
    Pipe()
    .pull_global_context()
    .set_page_key("player, inventory")
    .set_transformation_function(apply_move)
    .update_pipeline_context_on_exit()
)
narrate = Pipe(PreviewModel()).set_system_prompt("Narrate the move.").pull_pipeline_context().auto_inject_context()
game = Pipeline().add(move).add(narrate).use_global_context("player, inventory")

for key in ("player", "inventory"):
    ContextBank.emplace(key, ContextWindow(), mode=StorageMode.MEMORY_ONLY)
for text in ("take lantern", "take rope", "use lantern"):
    game.execute(text)
print(game.execute("go cellar").text)
