from django.db import models

from pipelines.models.runs import Run


class RunText(models.Model):
    """Part of an answer that a model is still giving. The table is unlogged: the step's checkpoint holds the whole.

    A row with no text says that the step has begun another call, so that its earlier text is void.
    """

    # A constraint would lock the run's row at every write.
    run = models.ForeignKey(Run, models.CASCADE, related_name="+", db_index=False, db_constraint=False)
    attempt = models.IntegerField()
    # Counts the attempt's rows from 1.
    number = models.IntegerField()
    path = models.TextField()
    visit = models.IntegerField()
    # Which of the attempt's calls it is from, and how many characters came before, so that a lost row is noticed.
    call = models.IntegerField()
    start = models.IntegerField()
    text = models.TextField()
    # The step will pass this text on unchanged, so whoever may see its output may see this.
    public = models.BooleanField()

    class Meta:
        indexes = (models.Index(fields=["run", "attempt", "number"], name="text_in_order"),)

    def __str__(self) -> str:
        return self.text
