from pathlib import Path

from setuptools import find_packages, setup

STORE_EXTRAS = {
    "s3": ["s3fs==2026.9.0"],
    "gcs": ["gcsfs==2026.12.0"],
    "azure": ["adlfs==2026.8.0"],
}

setup(
    name="hetmatch-tf",
    version="0.2.0.dev0",
    description="Tells an advertiser which search keywords to bid on.",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11,<3.12",
    packages=find_packages(include=["hetmatch_tf", "hetmatch_tf.*"]),
    # hetmatch_tf/schemas and hetmatch_tf/experiments link to the top-level directories.
    package_data={
        "hetmatch_tf": [
            "schemas/*",
            "schemas/*/*.toml",
            "experiments/*.flags",
            "experiments/methods/*.flags",
        ],
        "": ["*.html", "*.css", "*.js", "*.toml"],
    },
    entry_points={"console_scripts": ["hetmatch = hetmatch_tf.cli.main:main"]},
    install_requires=[
        # ScaNN's TensorFlow op does not load on TensorFlow 2.21.
        "tensorflow==2.20.0",
        "tf-keras==2.20.1",
        "tensorflow-gnn==1.0.3",
        "tensorflow-recommenders==0.7.7",
        "tensorflow-serving-api==2.20.0",
        "scann[tf]==1.4.2",
        "apache-beam==2.79.0",
        "absl-py==2.5.1",
        "cachetools==8.0.5",
        "chardet==7.8.0",
        "fastapi==0.170.9",
        "fastexcel==0.22.0",
        "filelock==4.7.0",
        "httptools==0.9.0",
        "huggingface-hub==2.10.0",
        "jinja2==3.1.6",
        "joblib==1.6.0",
        "llvmlite==0.50.0",
        "lxml==6.1.3",
        "matplotlib==3.11.2",
        "numba==0.68.1",
        "numpy==2.4.6",
        "phonenumbers==9.0.46",
        "polars==2.2.0",
        "prometheus-client==0.27.0",
        "protobuf==7.37.1",
        "psutil==7.2.2",
        "pyarrow==26.0.1",
        "pydantic==2.14.4",
        "safetensors==0.8.0",
        "scipy==1.17.1",
        "snowballstemmer==3.2.1",
        "threadpoolctl==3.8.0",
        "tqdm==4.70.2",
        "uvicorn==0.58.0",
        "uvloop==0.24.0",
        "xlsxwriter==3.3.8",
    ],
    extras_require={
        "dask": ["dask[distributed]==2026.11.0"],
        **STORE_EXTRAS,
        "dev": [
            *(requirement for requirements in STORE_EXTRAS.values() for requirement in requirements),
            "dask[distributed]==2026.11.0",
            "gcp-storage-emulator==2026.7.19",
            # Beam's TFRecord sink, in the sampling benchmark's peer, is slow without it.
            "google-crc32c==1.9.1",
            "httpx==0.29.0",
            "hypothesis==6.179.0",
            "import-linter==2.18",
            "mypy==2.5.0",
            "openpyxl==3.1.5",
            "pandas==3.1.1",
            "playwright==1.66.1",
            "pytest==9.2.0",
            "pytest-xdist==3.9.0",
            "ruff==0.17.8",
            # The reference that the encoder's tokenizer is tested against.
            "tokenizers==1.0.1",
        ],
    },
)
