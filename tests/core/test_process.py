"""Only a process that calls `configure_process` is tuned."""

import json

import pytest

from tests.support import run_in_subprocess

pytestmark = pytest.mark.slow


def test_overlapping_silenced_blocks_restore_stderr():
    code = """
        import os
        from hetmatch_tf.core.process import configure_process, silence_native_logs

        os.dup2(1, 2)
        configure_process()
        first, second = silence_native_logs(), silence_native_logs()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        os.write(2, b"hidden")
        second.__exit__(None, None, None)
        os.write(2, b"visible")
    """
    assert run_in_subprocess(code) == "visible"


@pytest.mark.extended
def test_run_and_load_leave_process_state_unchanged(logs_directory, tmp_path):
    code = """
        import ctypes, gc, json, logging, os, random, sys
        import numpy as np

        calls = []
        redirect_descriptor = os.dup2
        os.dup2 = lambda *arguments: calls.append("dup2") or redirect_descriptor(*arguments)
        sys.addaudithook(
            lambda event, arguments: event == "ctypes.dlsym" and arguments[1] == "mallopt"
            and calls.append("mallopt")
        )

        def record_calls(module, name):
            original = getattr(module, name)
            setattr(module, name, lambda *arguments: calls.append(name) or original(*arguments))

        def get_state():
            return {
                "numpy": np.random.get_state()[1].tolist(),
                "gc": gc.get_threshold(),
                "logging": logging.root.manager.disable,
            }

        logging.disable(logging.DEBUG)
        np.random.seed(1)
        record_calls(random, "seed")
        state = get_state()

        import hetmatch_tf

        settings = dict(encoder="none", steps=2, width=8, latent=2, metapaths="bid", top_k=5)
        hetmatch_tf.run(sys.argv[1], sys.argv[2], **settings)
        assert hetmatch_tf.load(sys.argv[2]).suggest(title="kettle")

        import tensorflow as tf

        changed = [name for name, value in get_state().items() if value != state[name]]
        has_global_seed = tf.compat.v1.random.get_seed(None) != (None, None)
        print(json.dumps([calls, changed, has_global_seed]))
    """
    assert json.loads(run_in_subprocess(code, logs_directory, tmp_path / "out")) == [[], [], False]
