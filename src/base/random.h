#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>
#include <vector>

namespace flashcaps {

// Randomness as a function rather than a stream: Random(seed)["shift"][step][sample] is the same number whatever
// else was drawn, which is what makes resumption exact. Stored models recompute their splits with it, so its values
// must never change.
class Random {
 public:
  explicit Random(uint64_t seed) : bits_(mix(seed)) {}

  Random operator[](int64_t key) const { return Random(mix(bits_) + static_cast<uint64_t>(key)); }
  Random operator[](std::string_view purpose) const {
    Random result = *this;
    for (const char letter : purpose) result = result[static_cast<unsigned char>(letter)];
    return result;
  }

  uint64_t bits() const { return bits_; }
  int64_t below(int64_t limit) const { return static_cast<int64_t>(bits_ % static_cast<uint64_t>(limit)); }
  double between(double low, double high) const { return std::lerp(low, high, static_cast<double>(bits_) * 0x1p-64); }
  // From N(0, 1), by the Box-Muller transform.
  double normal() const {
    const auto unit = [](uint64_t half) { return (static_cast<double>(half & UINT32_MAX) + 0.5) * 0x1p-32; };
    return std::sqrt(-2 * std::log(unit(bits_))) * std::cos(2 * std::numbers::pi * unit(bits_ >> 32));
  }

  std::vector<int64_t> shuffled(std::vector<int64_t> values) const {
    for (auto last = std::ssize(values) - 1; last > 0; --last) {
      std::swap(values[last], values[(*this)[last].below(last + 1)]);
    }
    return values;
  }

 private:
  // The output function of SplitMix64.
  static uint64_t mix(uint64_t x) {
    x += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t bits_;
};

}  // namespace flashcaps
