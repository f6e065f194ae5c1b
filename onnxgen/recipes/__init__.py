"""Operations that ONNX lacks and that both frontends need, spelt with standard operators."""
