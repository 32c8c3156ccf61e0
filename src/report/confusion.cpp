#include "report/confusion.h"

#include <ATen/ATen.h>

#include "report/pictures.h"

namespace flashcaps::report {
namespace {

constexpr int64_t kMostTableClasses = 26;
constexpr int64_t kMostPictureClasses = 1000;
constexpr size_t kCommonest = 15;

double share_of_label(const tasks::Metrics& metrics, int64_t label, int64_t images) {
  return static_cast<double>(images) / static_cast<double>(std::max<int64_t>(1, metrics.classes[label].count));
}

Json table_rows(const tasks::Metrics& metrics, const std::vector<std::string>& classes) {
  Json rows = Json::array();
  for (int64_t label = 0; label < std::ssize(classes); ++label) {
    Json cells = Json::array();
    for (int64_t predicted = 0; predicted < std::ssize(classes); ++predicted) {
      const auto found = metrics.confusion.find({label, predicted});
      const int64_t images = found == metrics.confusion.end() ? 0 : found->second;
      // The root keeps rare confusions visible.
      cells.push_back({{"images", images}, {"shade", std::sqrt(share_of_label(metrics, label, images))}});
    }
    rows.push_back({{"label", classes[label]}, {"cells", cells}});
  }
  return rows;
}

Json commonest(const tasks::Metrics& metrics, const std::vector<std::string>& classes) {
  std::vector<std::tuple<int64_t, int64_t, int64_t>> ranked;
  for (const auto& [cell, images] : metrics.confusion) {
    if (cell.first != cell.second) ranked.emplace_back(-images, cell.first, cell.second);
  }
  std::ranges::sort(ranked);
  ranked.resize(std::min(ranked.size(), kCommonest));
  Json rows = Json::array();
  for (const auto& [negated, label, predicted] : ranked)
    rows.push_back({{"label", classes[label]}, {"predicted", classes[predicted]}, {"images", -negated}});
  return rows;
}

}  // namespace

Json describe_confusion(const tasks::Metrics& metrics, const std::vector<std::string>& classes) {
  const int64_t count = std::ssize(classes);
  if (count <= kMostTableClasses) return {{"rows", table_rows(metrics, classes)}};
  Json described{{"commonest", commonest(metrics, classes)}};
  if (count > kMostPictureClasses) return described;
  std::vector<float> shares(count * count);
  for (const auto& [cell, images] : metrics.confusion)
    shares[cell.first * count + cell.second] = static_cast<float>(share_of_label(metrics, cell.first, images));
  described["picture"] = heat_map(at::tensor(shares).view({count, count}).sqrt());
  return described;
}

}  // namespace flashcaps::report
