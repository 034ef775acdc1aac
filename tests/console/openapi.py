"""Prints the OpenAPI document, from which the console's types are made."""

from state.api import openapi
from state.api.app import ENDPOINTS

if __name__ == "__main__":
    print(openapi.document(ENDPOINTS).decode())
