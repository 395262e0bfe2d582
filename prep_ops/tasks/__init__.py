"""Internal. What runs in an Airflow task's child process. A child cannot import Airflow, so nothing here does."""
