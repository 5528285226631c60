"""HetMatch's layers, one file for each equation of the paper, and the two towers built from them."""

from hetmatch_tf.model.autoencoder_convolution import AutoencoderConvolution
from hetmatch_tf.model.node_fusion import NodeFusion
from hetmatch_tf.model.semantic_attention import SemanticAttention
from hetmatch_tf.model.siamese_neighbours import SiameseNeighbours
from hetmatch_tf.model.view_transform import ViewTransform

__all__ = ["AutoencoderConvolution", "NodeFusion", "SemanticAttention", "SiameseNeighbours", "ViewTransform"]
