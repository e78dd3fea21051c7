"""What the checkout needs beside the product: the test bench, the lint and the benchmark."""
