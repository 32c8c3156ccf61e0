// Routing in each window of a map, and its transposed form.
#include <ATen/ATen.h>

#include <numeric>

#include "ops/dynamic_routing/dynamic_routing.h"

namespace flashcaps::ops {
namespace {

struct WindowRouting {
  at::Tensor u;
  int64_t iterations;
  RoutingVariant variant;
  bool gives_couplings;

  int64_t axes() const { return u.dim() - 3; }

  // -> [B,the result's axes,K,O], or couplings [B,the result's axes,K,taps of each axis,types]
  at::Tensor plain(const at::Tensor& weight, const std::vector<kernels::WindowAxis>& window) const {
    std::vector<c10::SymInt> samples{u.sym_size(0)};
    for (int64_t at = 0; at < axes(); ++at) samples.push_back(window[at].count(u.sym_size(at + 1)));
    const at::Tensor result =
        route("conv_routing", {u, weight.flatten(0, axes()), iterations, {}, {}, window}, variant, gives_couplings)
            .unflatten_symint(0, samples);
    return gives_couplings ? result.unflatten_symint(-1, weight.sym_sizes().slice(0, axes() + 1)) : result;
  }

  // The child at i votes through tap t for the place i × stride + t × dilation - padding. So the places of each
  // remainder of the stride hear their own taps, as in a plain window, and no vote of zeros is cast. This makes the
  // axes from `at` on plain. Their `before` is the padding, and their `after` the output's.
  at::Tensor transposed(const at::Tensor& weight, std::vector<kernels::WindowAxis> window, int64_t at = 0) const {
    if (at == axes()) return plain(weight, window);
    const auto [kernel, stride, dilation, padding, output_padding] = window[at];
    const int64_t beyond = dilation * (kernel - 1) + 1 - stride - 2 * padding + output_padding;  // The size × stride.
    const int64_t more_places = (beyond + (beyond > 0 ? stride - 1 : 0)) / stride;
    std::vector<at::Tensor> remainders;
    for (int64_t remainder = 0; remainder < stride; ++remainder) {
      std::vector<int64_t> taps;  // In the order of their children.
      std::vector<at::Tensor> matrices;
      for (int64_t tap = kernel - 1; tap >= 0; --tap) {
        if ((remainder + padding - tap * dilation) % stride != 0) continue;
        taps.push_back(tap);
        matrices.push_back(weight.select(at, tap));
      }
      if (taps.empty()) matrices.push_back(weight.select(at, 0) * 0);
      const int64_t before = taps.empty() ? 0 : (taps.front() * dilation - remainder - padding) / stride;
      const int64_t spacing = dilation / std::gcd(stride, dilation), count = std::ssize(matrices);
      window[at] = {count, 1, spacing, before, more_places + spacing * (count - 1) - before};
      remainders.push_back(transposed(at::stack(matrices, at), window, at + 1));
      if (gives_couplings) remainders.back() = with_all_taps(remainders.back(), axes() + 2 + at, taps, kernel);
    }
    return at::stack(remainders, at + 2)
        .flatten(at + 1, at + 2)
        .narrow_symint(at + 1, 0, u.sym_size(at + 1) * stride + beyond);
  }

  static at::Tensor with_all_taps(const at::Tensor& couplings, int64_t axis, const std::vector<int64_t>& taps,
                                  int64_t kernel) {
    std::vector<at::Tensor> all(kernel, at::zeros_like(couplings.select(axis, 0)));
    for (int64_t at = 0; at < std::ssize(taps); ++at) all[taps[at]] = couplings.select(axis, at);
    return at::stack(all, axis);
  }
};

}  // namespace

at::Tensor route_windows(bool gives_couplings, const at::Tensor& u, const at::Tensor& weight, int64_t iterations,
                         at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed,
                         at::IntArrayRef output_padding, const RoutingVariant& variant) {
  const WindowRouting routing{u, iterations, variant, gives_couplings};
  const int64_t axes = routing.axes();
  const auto require_fit = [&](bool fits) {
    TORCH_CHECK_VALUE(
        fits,
        "conv_routing: expected u [batch, height, width, types, in_dims], when padded no smaller than weight "
        "[kernel, kernel, types, parents, out_dims, in_dims], or both with one or three such axes, got shapes ",
        u.sym_sizes(), " and ", weight.sym_sizes());
  };
  require_fit(axes >= 1 && axes <= 3 && weight.dim() == axes + 4 && u.sym_size(-2) == weight.sym_size(axes) &&
              u.sym_size(-1) == weight.sym_size(-1));
  std::vector<kernels::WindowAxis> window;
  for (int64_t at = 0; at < axes; ++at) {
    const auto own = [&](const char* argument, at::IntArrayRef values, int64_t least) {
      TORCH_CHECK_VALUE((values.size() == 1 || std::ssize(values) == axes) && std::ranges::min(values) >= least,
                        "conv_routing: expected a ", argument, " of at least ", least,
                        ", for all axes or for each, got ", values);
      return values[at % values.size()];
    };
    kernels::WindowAxis axis{weight.size(at), own("stride", stride, 1), own("dilation", dilation, 1),
                             own("padding", padding, 0), own("output_padding", output_padding, 0)};
    TORCH_CHECK_VALUE(axis.after < (transposed ? std::max(axis.stride, axis.dilation) : 1),
                      "conv_routing: output_padding needs transposed, and must be below the stride or the dilation");
    const int64_t reach = axis.dilation * (axis.kernel - 1);
    const c10::SymInt size = u.sym_size(at + 1);
    require_fit(axis.kernel > 0 &&
                (transposed ? size > 0 && (size - 1) * axis.stride + reach + axis.after >= 2 * axis.before
                            : size + 2 * axis.before > reach));
    if (!transposed) axis.after = axis.before;
    window.push_back(axis);
  }
  const at::Tensor result = transposed ? routing.transposed(weight, window) : routing.plain(weight, window);
  return gives_couplings ? result.flatten(axes + 2) : result;
}

}  // namespace flashcaps::ops
