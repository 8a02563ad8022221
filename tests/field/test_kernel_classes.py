"""What the kernels of real captures do."""

import pytest
from advice.scripted import Script
from support.captures import corpus
from support.verdicts import report_on

from ranktape.render.compute_text import sentences

pytestmark = pytest.mark.usefixtures("shared_cache")

# CUDA programs that run only their own kernels, such as `kernelA`, and no operator.
WITH_OWN_KERNELS = {
    "nsys_2021_old_schema",
    "nsys_2025_graph_level",
    "nsys_2025_graph_nodes",
}


def shares(compute):
    return {row["name"]: row["share"] for row in compute["classes"]}


@pytest.mark.slow
def test_nearly_all_time_in_the_kernels_of_libraries_has_a_class():
    cases = [*corpus().glob("[kn]*_*"), *corpus("field").glob("*/")]
    unclassed = {}
    for case in cases:
        if not case.name.startswith("flight") and (found := report_on(case)["compute"]):
            unclassed[case.name] = shares(found).get(None, 0)

    assert len(unclassed) >= 28
    assert {name for name, share in unclassed.items() if share >= 0.05} == WITH_OWN_KERNELS


def test_the_triton_products_of_vllm_are_on_tensor_cores():
    report = report_on(corpus("field/vllm_step"))
    compute = report["compute"]
    triton_ms, tensile_ms = (
        sum(row["total_ms"] for row in report["kernels"] if row["name"].startswith(prefix))
        for prefix in ("_matmul_ogs", "Cijk_")
    )

    assert compute["kernel_ms"] == pytest.approx(156, abs=0.1)
    assert triton_ms / compute["kernel_ms"] == pytest.approx(0.79, abs=0.005)
    assert shares(compute)["matmul"] == pytest.approx((triton_ms + tensile_ms) / 156, abs=0.005)
    assert compute["tensor_core_share"] > shares(compute)["matmul"]


def test_a_few_kernels_beside_whole_graphs_tell_nothing():
    compute = report_on(corpus("field/whole_graphs"))["compute"]

    assert (compute["tensor_core_share"], compute["classes"]) == (None, [])
    assert compute["graph_ms"] == pytest.approx(7811, abs=1)
    assert "tensor cores is unknown" in " ".join(sentences(compute))


def test_a_kernel_whose_name_tells_nothing_takes_its_operators_class():
    script = Script()
    script.launch(600, "k1", "aten::_scaled_dot_product_flash_attention")
    script.launch(200, "k2", "aten::mm")
    script.launch(200, "k2", "aten::layer_norm")

    assert shares(report_on(script.write())["compute"]) == {"attention": 0.6, None: 0.4}
