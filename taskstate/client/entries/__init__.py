"""The methods of a store or a task for values: single ones, bulk calls, transactions, listing and waiting."""
