"""Speed beside other tools. Run: python -m benchmarks"""
