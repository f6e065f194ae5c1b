# Copy to .github/workflows/parity.yml, and set SOURCE and IR2ONNX.
name: parity
on: [push, pull_request]
permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-latest
    env:
      SOURCE: models/Encoder.mlpackage
      IR2ONNX: ./vendor/ir2onnx # Anything that pip installs: a checkout, a wheel or a Git URL.
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true # Without it, the weights are only pointers.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "$IR2ONNX"
      - run: ir2onnx convert "$SOURCE" -o model.onnx
      # To compare with a recording, add: --inputs inputs.npz --expected expected.npz
      - run: ir2onnx verify "$SOURCE" model.onnx --junit parity.xml --html parity.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: parity
          path: parity.*
