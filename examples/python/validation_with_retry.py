"""A validator that adds a correction and asks again."""

from pipelines.engine import Content, Pipe
from pipelines.providers import PreviewModel


def quotes_the_ticket(content: Content) -> bool:
    if content.vars["ticket"] in content.text:
        return True
    content.context.context_elements.append(f"Quote the ticket number {content.vars['ticket']}.")
    content.repeat()
    return False


draft = (
    Pipe(PreviewModel())
    .set_system_prompt("Write a short, kind reply to the customer.")
    .auto_inject_context()
    .set_validator_function(quotes_the_ticket)
)

print(draft.execute("My parcel is late.", vars={"ticket": "T-100"}).text)
