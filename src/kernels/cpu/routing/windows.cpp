#include "kernels/cpu/routing/windows.h"

namespace flashcaps::kernels {
namespace {

// The taps of one window on one axis that lie in the map.
struct Taps {
  int64_t origin;  // Of tap 0.
  int64_t first;
  int64_t end;
};

int64_t floats_of_window(const Windows& windows) {
  return windows.axes[0].kernel * windows.axes[1].kernel * windows.axes[2].kernel * windows.values;
}

// Calls visit(offset in the maps, offset in the windows, length) for each run of floats that they share.
template <class Visit>
void for_runs(const Windows& windows, int64_t first, int64_t count, const Visit& visit) {
  const auto& [sizes, axes] = std::tie(windows.sizes, windows.axes);
  for (int64_t window = 0; window < count; ++window) {
    std::array<Taps, 3> taps{};
    int64_t image = first + window;
    for (int at = 2; at >= 0; --at) {
      const WindowAxis& axis = axes[at];
      const int64_t origin = image % axis.count(sizes[at]) * axis.stride - axis.before;
      taps[at] = {origin, ceil_div(std::max<int64_t>(-origin, 0), axis.dilation),
                  std::min(axis.kernel, ceil_div(std::max<int64_t>(sizes[at] - origin, 0), axis.dilation))};
      image /= axis.count(sizes[at]);
    }
    const auto place = [&](int at, int64_t tap) { return taps[at].origin + tap * axes[at].dilation; };
    const int64_t run = axes[2].dilation == 1 ? taps[2].end - taps[2].first : 1;
    for (int64_t z = taps[0].first; z < taps[0].end; ++z) {
      for (int64_t y = taps[1].first; y < taps[1].end; ++y) {
        const int64_t in_map = ((image * sizes[0] + place(0, z)) * sizes[1] + place(1, y)) * sizes[2];
        const int64_t in_windows = ((window * axes[0].kernel + z) * axes[1].kernel + y) * axes[2].kernel;
        for (int64_t x = taps[2].first; x < taps[2].end; x += run)
          visit((in_map + place(2, x)) * windows.values, (in_windows + x) * windows.values, run * windows.values);
      }
    }
  }
}

}  // namespace

void gather_windows(const Windows& windows, const float* maps, int64_t first, int64_t count, float* to) {
  if (std::ranges::any_of(windows.axes, [](const WindowAxis& axis) { return axis.before > 0 || axis.after > 0; }))
    std::fill_n(to, count * floats_of_window(windows), 0.0F);
  for_runs(windows, first, count,
           [&](int64_t in_map, int64_t at, int64_t length) { std::copy_n(maps + in_map, length, to + at); });
}

void scatter_windows(const Windows& windows, const float* from, int64_t first, int64_t count, float* maps) {
  for_runs(windows, first, count, [&](int64_t in_map, int64_t at, int64_t length) {
    std::transform(from + at, from + at + length, maps + in_map, maps + in_map, std::plus());
  });
}

}  // namespace flashcaps::kernels
