"""pytest reads options only from a file that it finds before it parses them, which is this one."""


def pytest_addoption(parser):
    parser.addoption(
        "--target",
        action="append",
        help="cpu, sim, reference (the simulator on unlowered IR), cuda or nvptx, with an optional architecture as in "
        "sim:sm_80, sim:gfx942 or cpu:aarch64; x86 stands for the levels below AVX-512; may be repeated "
        "(default: cpu and sim, and a sample on other architectures)",
    )
