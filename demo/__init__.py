"""`make demo` and `make up`: a drawn corpus on loopback, and a local Airflow to build it."""
