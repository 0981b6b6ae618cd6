"""`abreast doctor`."""


def test_doctor_says_which_targets_can_run(abreast):
    done = abreast("doctor", "--target=fake", "--target=vllm@nowhere")
    rows = [line.split()[:2] for line in done.stdout.splitlines()]
    assert ["fake", "yes"] in rows
    assert ["vllm@nowhere", "no"] in rows
    assert done.exit_code == 2
