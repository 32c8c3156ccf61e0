#include "report/page.h"

#include <inja/inja.hpp>

#include "base/version.h"
#include "report/chart.h"
#include "report/templates.h"

namespace flashcaps::report {
namespace {

std::string render(const std::string& name, Json values) {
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
  for (const char* part : {"style.css", "head.html", "charts.html"})
    environment.include_template(part, environment.parse(templates().at(part)));
  values["version"] = version();
  // Through text, which makes every name valid UTF-8.
  return environment.render(templates().at(name), inja::json::parse(to_text(values)));
}

Line line_of(const Record& record, const std::string& column, std::string name) {
  return {std::move(name), record.column("step"), record.column(column)};
}

Json learning_curves(const Record& record) {
  Json charts = Json::array();
  add_chart(charts, "Accuracy",
            {line_of(record, "accuracy", "training"), line_of(record, "val_accuracy", "validation")}, true);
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

}  // namespace

std::string run_page(const Record& record, const Json& findings) {
  Json settings = Json::array();
  const Json stored = config::to_json(record.options, record.keys);
  for (const auto& [name, value] : stored.items()) {
    if (!value.is_null()) settings.push_back({{"name", name}, {"value", value}});
  }
  const std::vector<double> seconds = record.column("seconds");
  Json values{{"title", std::filesystem::canonical(record.folder).filename().string()},
              {"model", record.options.model},
              {"data", io::Path(record.options.data.value_or("")).filename().string()},
              {"steps", record.steps_taken()},
              {"seconds", seconds.empty() ? 0 : seconds.back()},
              {"finished", record.finished()},
              {"split", record.score.split},
              {"charts", learning_curves(record)},
              {"settings", settings}};
  if (!findings.is_null()) values.update(findings);
  return render("run.html", values);
}

std::string comparison_page(const std::vector<Record>& records, const std::vector<RunGroup>& groups) {
  const auto lines = [&](const char* column) {
    std::vector<Line> all;
    for (size_t group = 0; group < groups.size(); ++group) {
      for (const RunSummary& run : groups[group].runs) {
        const auto record = std::ranges::find(records, io::Path(run.run), &Record::folder);
        all.push_back(line_of(*record, column, fmt::format("group {}", group + 1)));
      }
    }
    return all;
  };
  Json charts = Json::array();
  add_chart(charts, "Validation accuracy", lines("val_accuracy"), true);
  add_chart(charts, "Training accuracy", lines("accuracy"), true);
  add_chart(charts, "Training loss", lines("loss"));
  return render("comparison.html",
                {{"title", fmt::format("{} runs compared", records.size())}, {"groups", groups}, {"charts", charts}});
}

bool is_page(const io::Path& path) {
  return io::map_file(path).view.substr(0, 200).find(R"(<meta name="generator" content="flashcaps )") !=
         std::string_view::npos;
}

}  // namespace flashcaps::report
