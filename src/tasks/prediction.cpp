#include "tasks/prediction.h"

#include <fmt/ranges.h>

namespace flashcaps::tasks {

std::vector<std::pair<std::string, std::string>> Prediction::cells() const {
  std::vector<std::pair<std::string, std::string>> row;
  for (const auto& [column, value, low, high] : numbers) {
    for (const auto& [suffix, number] : {std::pair{"", value}, {"_low", low}, {"_high", high}})
      row.emplace_back(column + suffix, fmt::format("{}", number));
  }
  if (anomaly_score)
    row = {{"anomaly_score", fmt::format("{}", *anomaly_score)}, {"anomalous", fmt::format("{}", *anomaly_score > 1)}};
  for (const auto& [name, share] : shares) row.emplace_back("share_" + name, fmt::format("{:.6f}", share));
  return row;
}

std::string Prediction::summary() const {
  if (anomaly_score)
    return fmt::format("{} (score {:.2f}, limit 1)", *anomaly_score > 1 ? "anomalous" : "good", *anomaly_score);
  const auto short_form = [](float value) {
    return fmt::format(fmt::runtime(std::abs(value) < 1000 ? "{:.4g}" : "{:.0f}"), value);
  };
  std::vector<std::string> parts;
  parts.reserve(numbers.size() + shares.size());
  for (const auto& [column, value, low, high] : numbers)
    parts.push_back(fmt::format("{} {} ({} to {})", column, short_form(value), short_form(low), short_form(high)));
  for (const auto& [name, share] : shares) {
    if (share > 0) parts.push_back(fmt::format("{} ({:.1f}%)", name, 100 * share));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace flashcaps::tasks
