// The routing operators. All are differentiable, and route half-precision inputs in fp32. Wrong shapes or types throw
// c10::ValueError.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>

namespace flashcaps {

// The ways in which public code departs from dynamic routing as it was published. docs/porting.md explains them.
struct RoutingVariant {
  std::string squash = "sabour";    // Or "half", "exp" or "unit".
  std::optional<at::Tensor> bias;   // [K,Dout], added to the sums of votes
  std::string softmax = "parents";  // Or "children".
  bool leaky = false;               // The softmax has a further logit of zero.
  std::string agreement = "dot";    // Or "cosine".
  bool accumulate = true;           // An agreement is added to its logit, and does not replace it.
  bool detach = false;              // No gradient passes through the couplings.
};

// Routing by agreement, of votes that the caller has cast: [B,...,K,N,Dout] -> [B,...,K,Dout].
at::Tensor route_votes(const at::Tensor& votes, int64_t iterations = 3, const RoutingVariant& variant = {});

// Below, weight is [T,K,Dout,Din], and child n votes with the matrices of set n % T. So T = N shares nothing, and T = 1
// shares one set among all children.

// Routing by agreement: u [B,N,Din] -> parent capsules [B,K,Dout]. `mask` [B,N] is false for padding. `logits` [B,K,N]
// replace the first zeros; with them, the weight's K may be 1.
at::Tensor dynamic_routing(const at::Tensor& u, const at::Tensor& weight, int64_t iterations = 3,
                           const std::optional<at::Tensor>& mask = {}, const std::optional<at::Tensor>& logits = {},
                           const RoutingVariant& variant = {});

// The same in each window of a map of one to three axes, with a convolution's arguments. For two axes:
// u [B,H,W,types,Din], weight [kH,kW,types,K,Dout,Din] -> [B,OH,OW,K,Dout].
at::Tensor conv_routing(const at::Tensor& u, const at::Tensor& weight, int64_t iterations = 3,
                        at::IntArrayRef stride = 1, at::IntArrayRef padding = 0, at::IntArrayRef dilation = 1,
                        bool transposed = false, at::IntArrayRef output_padding = 0,
                        const RoutingVariant& variant = {});

// The two contractions of the votes. couplings [B,K,N] -> each parent's weighted sum of votes, [B,K,Dout].
at::Tensor vote_sums(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& couplings);
// parents [B,K,Dout] -> each vote's dot product with its parent, [B,K,N].
at::Tensor vote_agreement(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& parents);

struct SelfRouted {
  at::Tensor pose;        // [B,K,Dout]
  at::Tensor activation;  // [B,K]; a sample's add up to one
};

// Each child chooses its couplings by a linear layer. activation [B,N], route [N,K,Din], bias [N,K]
SelfRouted self_routing(const at::Tensor& u, const at::Tensor& activation, const at::Tensor& weight,
                        const at::Tensor& route, const at::Tensor& bias);

// Inverted dot-product routing -> [B,K,Dout]. `gain` and `bias` [Dout] belong to its layer norm.
at::Tensor inverted_routing(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& gain,
                            const at::Tensor& bias, int64_t iterations = 2);

struct EmRouted {
  at::Tensor pose;        // [B,K,4,4]
  at::Tensor activation;  // [B,K], in 0..1
};

// Fits a Gaussian to each parent's votes by expectation-maximisation.
// pose [B,N,4,4], activation [B,N], weight [N,K,4,4], beta_u and beta_a [K]
EmRouted em_routing(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                    const at::Tensor& beta_u, const at::Tensor& beta_a, int64_t iterations = 3);

struct VbRouted {
  at::Tensor pose;     // [B,K,4,4], the posterior mean
  at::Tensor mass;     // [B,K]; a sample's masses add up to its children's activations
  at::Tensor log_det;  // [B,K], the expected log-determinant of the precision
};

// Fits a Gaussian mixture to the votes by variational Bayes. pose [B,N,4,4], activation [B,N], weight [N,K,4,4]
VbRouted vb_routing(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                    int64_t iterations = 3, double alpha0 = 1e-3, double beta0 = 1, double nu0 = 16);

}  // namespace flashcaps
