"""Exports to inference runtimes that read one numeric matrix: ONNX and Treelite."""
