// The routing operators. All are differentiable, and route half-precision inputs in fp32. Wrong shapes or types throw
// c10::ValueError.
#pragma once

#include <ATen/core/Tensor.h>

namespace flashcaps {

// Routing by agreement: u [B,N,Din], weight [N,K,Dout,Din] -> parent capsules [B,K,Dout].
at::Tensor dynamic_routing(const at::Tensor& u, const at::Tensor& weight, int64_t iterations = 3);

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
