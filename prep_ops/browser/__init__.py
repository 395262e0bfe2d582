"""Internal. Read-only pages about corpora, for the Airflow plugin and `prep-ops report`."""
