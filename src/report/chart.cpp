#include "report/chart.h"

#include <fmt/format.h>

#include <cmath>

namespace flashcaps::report {
namespace {

// The plot within the template's view box.
constexpr double kLeft = 56;
constexpr double kRight = 384;
constexpr double kTop = 10;
constexpr double kBottom = 196;
constexpr size_t kMostDots = 30;

// From one round number to another, with about four gaps.
class Axis {
 public:
  Axis(double least, double most, double least_gap, double from, double to, bool in_fifths) : from_(from), to_(to) {
    const double rough = std::max((most - least) / (in_fifths ? 5 : 4), least_gap);
    const double decade = std::pow(10, std::floor(std::log10(rough)));
    gap_ = decade * (rough <= decade ? 1 : rough <= 2 * decade ? 2 : rough <= 5 * decade ? 5 : 10);
    first_ = std::floor(least / gap_);
    gaps_ = std::max<int64_t>(1, std::llround(std::ceil(most / gap_) - first_));
  }

  double place(double value) const {
    return std::round(10 * std::lerp(from_, to_, (value / gap_ - first_) / static_cast<double>(gaps_))) / 10;
  }

  Json ticks(bool as_percent) const {
    Json ticks = Json::array();
    for (int64_t tick = 0; tick <= gaps_; ++tick) {
      const double value = (first_ + static_cast<double>(tick)) * gap_;
      ticks.push_back({{"at", place(value)},
                       {"label", as_percent ? fmt::format("{:g}%", 100 * value) : fmt::format("{:g}", value)}});
    }
    return ticks;
  }

 private:
  double from_;
  double to_;
  double gap_;
  double first_;  // In gaps.
  int64_t gaps_;
};

}  // namespace

void add_chart(Json& charts, const std::string& title, const std::vector<Line>& lines, const Axes& axes) {
  double last_step = 0;
  double least = INFINITY;
  double most = -INFINITY;
  for (const Line& line : lines) {
    for (size_t at = 0; at < line.y.size(); ++at) {
      last_step = std::max(last_step, line.x[at]);
      least = std::fmin(least, line.y[at]);
      most = std::fmax(most, line.y[at]);
    }
  }
  if (least > most) return;
  if (axes.are_shares) std::tie(last_step, least, most) = std::tuple(1, 0, 1);
  if (axes.is_scatter) {
    least = std::min(least, std::ranges::min(lines.front().x));
    most = std::max(most, std::ranges::max(lines.front().x));
  }
  const double least_gap = std::max(1e-9, 1e-3 * std::max(most, -least));
  const Axis x = axes.is_scatter ? Axis(least, most, least_gap, kLeft, kRight, false)
                                 : Axis(0, last_step, axes.are_shares ? 0 : 1, kLeft, kRight, axes.are_shares);
  // A flat line at 100% gets its room below.
  if (axes.y_in_percent) least = std::min(least, 0.99);
  const Axis y(least, most, least_gap, kBottom, kTop, axes.are_shares);

  std::vector<std::string> names;
  Json legend = Json::array();
  Json drawn = Json::array();
  for (const Line& line : lines) {
    Json points = Json::array();
    for (size_t at = 0; at < line.y.size(); ++at) {
      if (!std::isnan(line.y[at])) points.push_back({{"x", x.place(line.x[at])}, {"y", y.place(line.y[at])}});
    }
    // A name without points keeps its colour, so that charts of the same lines agree.
    if (std::ranges::count(names, line.name) == 0) names.push_back(line.name);
    if (points.empty()) continue;
    const Json entry{{"name", line.name}, {"series", std::ranges::find(names, line.name) - names.begin()}};
    if (std::find(legend.begin(), legend.end(), entry) == legend.end()) legend.push_back(entry);
    drawn.push_back(
        {{"series", entry["series"]},
         {"points", points},
         {"is_joined", !axes.is_scatter},
         {"dots", axes.is_scatter || (points.size() <= kMostDots && (!axes.are_shares || points.size() <= 10))}});
  }
  charts.push_back({{"title", title},
                    {"x_ticks", x.ticks(false)},
                    {"y_ticks", y.ticks(axes.y_in_percent)},
                    {"x", axes.x},
                    {"y", axes.y},
                    {"has_diagonal", axes.has_diagonal},
                    {"legend", legend},
                    {"lines", drawn}});
}

}  // namespace flashcaps::report
