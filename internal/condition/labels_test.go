package condition

import (
	"fmt"
	"slices"
	"testing"

	"github.com/plantbus/plantbus/internal/testkit"
)

func TestATextThatAPointNeverReadsAsIsRefused(t *testing.T) {
	labels := map[string][]string{"v/state": {"open", "closed"}, "m/state": {"running", "stopped"}, Value: {"auto", "manual"}}
	for source, want := range map[string]string{
		`point("v/state") != "Closed"`:                                `v/state is never "Closed"; did you mean closed?`,
		`"opened" == point("v/state")`:                                "did you mean open?",
		`point("m/state") == "unknown"`:                               "use one of running, stopped",
		`true && !(point("v/state") in ["open", "close"])`:            "did you mean closed?",
		`"open" in [point("v/state"), point("m/state")]`:              `m/state is never "open"`,
		`point("v/state") == (point("a/b") ? "open" : "shut")`:        `never "shut"`,
		`point("v/state") in (point("a/b") ? ["open"] : ["shut"])`:    `never "shut"`,
		`[point("v/state"), value] == ["open", "Auto"]`:               `value is never "Auto"`,
		`string(point("v/state")) != ""`:                              `never ""`,
		`(point("a/b") ? point("v/state") : point("m/state")) == "x"`: `never "x"`,
		`!point("m/state").startsWith("Run")`:                         `m/state has no label that passes startsWith with "Run"; did you mean running?`,
		`point("m/state").endsWith("run")`:                            `passes endsWith with "run"`,
		`string(value).contains("hand")`:                              `value has no label that passes contains with "hand"`,
		`!point("v/state").matches("^clos$")`:                         `passes matches with "^clos$"`,
		`matches(point("v/state"), "(")`:                              `passes matches with "("`,
		`"Open or Closed".contains(point("v/state"))`:                 `passes contains with "Open or Closed"`,

		`point("m/state").startsWith("run") && value.endsWith("al")`:        "<nil>",
		`point("v/state").contains("los") && matches(value, "(?i)^AUTO$")`:  "<nil>",
		`"open or shut".contains(point("v/state"))`:                         "<nil>",
		`point("a/recipe").startsWith("anything")`:                          "<nil>",
		`(point("a/b") ? point("v/state") : point("m/state")) == "running"`: "<nil>",
		`(point("a/b") ? point("v/state") : "none") == "none"`:              "<nil>",
		`point("v/state") in ["open", "closed"] && value != "auto"`:         "<nil>",
		`point("a/recipe") == "anything" && point("v/state") != value`:      "<nil>",
	} {
		e, err := Compile(source)
		testkit.Must(t, err)
		testkit.Contains(t, fmt.Sprintln(source, e.CheckLabels(func(point string) []string { return labels[point] })), want)
	}
}

func TestAFormulaThatChoosesBetweenTextsHasThemAsLabels(t *testing.T) {
	for source, want := range map[string][]string{
		`point("a/b") > 9 ? "high" : point("a/b") < 1 ? "low" : "high"`: {"high", "low"},
		`point("a/b") ? "none" : string(point("a/c"))`:                  nil,
		`point("a/c") == "x"`: nil,
	} {
		f, err := CompileFormula(source)
		testkit.Must(t, err)
		if !slices.Equal(f.Labels(), want) {
			t.Errorf("%s has the labels %q", source, f.Labels())
		}
	}
}
