#include "report/page.h"

#include <inja/inja.hpp>
#include <regex>

#include "base/text.h"
#include "base/version.h"
#include "report/chart.h"
#include "report/templates.h"

namespace flashcaps::report {
namespace {

constexpr std::array kColours{"#2f7ed8", "#e07b00", "#13a07a", "#cc5fa0", "#8a6fe0", "#a08c12", "#d8453c", "#7c8798"};

// "Precision and recall" -> "precision-and-recall"
std::string file_name_of(const std::string& title) {
  return std::regex_replace(lower_case(title), std::regex("[^a-z0-9]+"), "-");
}

Page render(const std::string& name, Json values) {
  inja::Environment environment;
  environment.set_html_autoescape(true);
  environment.set_search_included_templates_in_files(false);
  const auto add_format = [&](const char* function, const char* format, double scale) {
    environment.add_callback(function, 1, [=](const inja::Arguments& arguments) {
      const inja::json& value = *arguments.front();
      return value.is_number() ? fmt::format(fmt::runtime(format), scale * value.get<double>()) : "–";
    });
  };
  add_format("percent", "{:.2f}%", 100);
  add_format("points", "{:.2f}", 100);
  add_format("rough", "{:.1f}", 100);
  add_format("decimal", "{:.3f}", 1);
  add_format("whole", "{:.0f}", 1);
  add_format("chance", "{:.2g}", 1);
  for (const char* part : {"style.css", "review.css", "head.html", "plot.svg", "charts.html", "learning.html",
                           "tiles.html", "scores.html", "measured.html"})
    environment.include_template(part, environment.parse(templates().at(part)));
  values["version"] = version();
  values["colours"] = kColours;
  for (Json chart : values.value("own_charts", Json::array())) {
    chart["section"] = "own";
    values["charts"].push_back(chart);
  }
  for (Json& chart : values["charts"]) chart.emplace("section", "learning");
  // Through text, which makes every name valid UTF-8.
  const inja::json valid = inja::json::parse(to_text(values));
  Page page{environment.render(templates().at(name), valid)};
  for (const inja::json& chart : valid["charts"]) {
    std::string svg = environment.render(templates().at("chart.svg"),
                                         {{"chart", chart}, {"colours", kColours}, {"version", version()}});
    // XML has no way to write control characters.
    std::ranges::replace_if(svg, [](unsigned char letter) { return letter < ' ' && letter != '\n'; }, ' ');
    page.charts.emplace_back(file_name_of(chart["title"]), std::move(svg));
  }
  return page;
}

Line line_of(const Record& record, const std::string& column, std::string name) {
  return {std::move(name), record.column("step"), record.column(column)};
}

Json learning_curves(const Record& record) {
  Json charts = Json::array();
  add_chart(charts, "Accuracy",
            {line_of(record, "accuracy", "training"), line_of(record, "val_accuracy", "validation")},
            {.y_in_percent = true});
  add_chart(charts, "Mean average precision", {line_of(record, "val_average_precision", "validation")});
  add_chart(charts, "Loss", {line_of(record, "loss", "training"), line_of(record, "val_loss", "validation")});
  std::vector<Line> terms;
  for (const auto& [name, values] : record.columns) {
    constexpr std::array kOthers{"epoch", "step", "lr", "loss", "accuracy", "seconds"};
    if (std::ranges::count(kOthers, name) == 0 && !name.starts_with("val_"))
      terms.push_back(line_of(record, name, name));
  }
  if (terms.size() > 1) add_chart(charts, "Terms of the training loss", terms);
  return charts;
}

// As many classes a chart as there are colours.
void add_curves(Json& values) {
  if (!values.contains("curves")) return;
  const Json& all = values["curves"];
  Json charts = Json::array();
  for (size_t first = 0; first < all.size(); first += kColours.size()) {
    const auto add = [&](const char* kind, const std::string& title, const Axes& axes) {
      std::vector<Line> lines;
      for (size_t at = first; at < std::min(all.size(), first + kColours.size()); ++at)
        lines.push_back({all[at]["class"], all[at][kind]["x"], all[at][kind]["y"]});
      add_chart(charts,
                all.size() > kColours.size() ? fmt::format("{}, part {}", title, first / kColours.size() + 1) : title,
                lines, axes);
    };
    add("roc", "ROC", {"false positive rate", "true positive rate", false, true, true});
    add("precision_recall", "Precision and recall", {"recall", "precision", false, true, false});
    add("reliability", "Reliability", {"probability", "share that is right", false, true, true});
  }
  for (Json& chart : charts) {
    chart["section"] = "curves";
    values["charts"].push_back(chart);
  }
}

void add_learning_curve(Json& values) {
  if (!values.contains("learning_curve")) return;
  Line line{"held out"};
  for (const Json& point : values["learning_curve"]) {
    line.x.push_back(point[0]);
    line.y.push_back(point[1]);
  }
  add_chart(values["charts"], "Score by training images", {line}, {.x = "training images", .y_in_percent = true});
  values["charts"].back()["section"] = "labels";
}

// Of several runs. `name_of` gives the name in the legend.
Json learning_curves(const std::vector<const Record*>& records, const std::function<std::string(size_t)>& name_of) {
  const auto lines = [&](const char* column) {
    std::vector<Line> all;
    all.reserve(records.size());
    for (size_t at = 0; at < records.size(); ++at) all.push_back(line_of(*records[at], column, name_of(at)));
    return all;
  };
  Json charts = Json::array();
  add_chart(charts, "Validation accuracy", lines("val_accuracy"), {.y_in_percent = true});
  add_chart(charts, "Training accuracy", lines("accuracy"), {.y_in_percent = true});
  add_chart(charts, "Training loss", lines("loss"));
  return charts;
}

Json heading_of(const io::Path& folder, const Record& record) {
  return {{"title", std::filesystem::canonical(folder).filename().string()},
          {"model", record.options.model},
          {"data", io::Path(record.options.data.value_or("")).filename().string()}};
}

}  // namespace

Page run_page(const Record& record, const Json& findings) {
  Json settings = Json::array();
  const Json stored = config::to_json(record.options, record.keys);
  for (const auto& [name, value] : stored.items()) {
    if (!value.is_null()) settings.push_back({{"name", name}, {"value", value}});
  }
  const std::vector<double> seconds = record.column("seconds");
  Json values{{"steps", record.steps_taken()},     {"seconds", seconds.empty() ? 0 : seconds.back()},
              {"finished", record.finished()},     {"split", record.score.split},
              {"charts", learning_curves(record)}, {"settings", settings}};
  values.update(heading_of(record.folder, record));
  if (!findings.is_null()) values.update(findings);
  add_learning_curve(values);
  add_curves(values);
  return render("run.html", values);
}

Page folds_page(const io::Path& folder, const std::vector<Record>& folds, const Json& findings) {
  std::vector<const Record*> runs(folds.size());
  std::ranges::transform(folds, runs.begin(), [](const Record& fold) { return &fold; });
  Json values{{"folds", folds.size()},
              {"split", "fold"},
              {"charts", learning_curves(runs, [](size_t at) { return fmt::format("fold {}", at + 1); })}};
  values.update(heading_of(folder, folds.front()));
  values.update(findings);
  add_curves(values);
  return render("folds.html", values);
}

std::vector<std::pair<std::string, std::string>> curve_charts(Json findings) {
  findings.update({{"charts", Json::array()}, {"section", "curves"}});
  add_curves(findings);
  return render("charts.html", findings).charts;
}

Page review_page(const std::string& title, const Json& contents) {
  // Within a script's element, only a "<" can start markup, and JSON has it only in strings.
  std::string text;
  for (const char letter : to_text(contents)) letter == '<' ? text += "\\u003c" : text += letter;
  const std::string script(templates().at("review.js"));
  Page page = render("review.html", {{"title", title}, {"has_script", true}, {"charts", Json::array()}});
  page.html += fmt::format(
      "<script type=\"application/json\" id=\"contents\">{}</script>\n<script>\n{}</script>\n</body>\n</html>\n", text,
      script);
  return page;
}

Page comparison_page(const std::vector<Record>& records, const std::string& metric, const std::vector<RunGroup>& groups,
                     const std::vector<GroupDifference>& differences) {
  std::vector<const Record*> runs;
  std::vector<size_t> numbers;
  for (size_t group = 0; group < groups.size(); ++group) {
    for (const RunSummary& run : groups[group].runs) {
      runs.push_back(&*std::ranges::find(records, io::Path(run.run), &Record::folder));
      numbers.push_back(group + 1);
    }
  }
  return render("comparison.html",
                {{"title", fmt::format("{} runs compared", records.size())},
                 {"metric", metric},
                 {"groups", groups},
                 {"differences", differences},
                 {"is_scored_anew", records.front().score.jackknife.has_value()},
                 {"charts", learning_curves(runs, [&](size_t at) { return fmt::format("group {}", numbers[at]); })}});
}

bool is_page(const io::Path& path) {
  return io::map_file(path).view.substr(0, 300).find(R"(<meta name="generator" content="flashcaps )") !=
         std::string_view::npos;
}

}  // namespace flashcaps::report
