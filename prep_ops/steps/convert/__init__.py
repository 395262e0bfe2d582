"""The convert step: prove that each picture decodes, and make new bytes where the original will not do."""
