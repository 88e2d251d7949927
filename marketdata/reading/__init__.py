"""What `marketdata.files` is built from: tables, mappings, and one small reader a vendor."""
