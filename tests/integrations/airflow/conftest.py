import os
import tempfile

HOME = tempfile.TemporaryDirectory()
os.environ["AIRFLOW_HOME"] = HOME.name  # Airflow writes there as soon as a test module imports it


def pytest_unconfigure():
    HOME.cleanup()
