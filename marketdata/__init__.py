"""The tick schema, trading hours, file readers and a market simulator."""
