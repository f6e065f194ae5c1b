"""Short programs with one statement on each line, so that a test can say which is at fault."""


def mil(parameters: str, *statements: str, outputs: str = "y") -> str:
    body = "".join(f"    {statement};\n" for statement in statements)
    return f"program(1.3) {{\n  func main<ios18>({parameters}) {{\n{body}  }} -> ({outputs});\n}}\n"


def relay(parameters: str, *calls: str) -> str:
    """The results are %0, %1 and so on; the last call is returned."""
    body = "".join(f"  %{index} = {call};\n" for index, call in enumerate(calls[:-1]))
    return f"def @main({parameters}) {{\n{body}  {calls[-1]}\n}}\n"


def line_of(text: str, part: str) -> int:
    (line,) = (number for number, found in enumerate(text.splitlines(), 1) if part in found)
    return line
