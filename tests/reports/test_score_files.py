"""--published reads a file of scores as people save it, or names what is wrong with it."""

import pytest

from benchmark.analysis.score_files import read_scores
from benchmark.cli import UserError

RUNS = {"A": {"bigfish": [1.5, 2.5], "fruitbot": [-1, 3]}, "B 2": {"bigfish": [4, 5]}}
MEANS = {"A": {"bigfish": [1.5], "fruitbot": [-1]}, "B 2": {"bigfish": [4]}}
LONG = "method,game,score\nA,bigfish,1.5\nA,bigfish,2.5\nA,fruitbot,-1\nA,fruitbot,3\nB 2,bigfish,4\nB 2,bigfish,5\n"
BY_METHOD = "game,A,B 2\nbigfish,1.5,4\nfruitbot,-1,\n"


def scores_in(tmp_path, text):
    path = tmp_path / "Mine.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    scores = {}
    for (method, game), runs in read_scores(path).groupby(["method", "game"])["final"]:
        scores.setdefault(method, {})[game] = runs.tolist()
    return scores


@pytest.mark.parametrize(
    "text",
    [
        LONG,
        "\ufeff" + LONG.replace("\n", "\r\n"),
        LONG.replace(",", ";").replace(".", ","),
        LONG.replace(",", "\t"),
        LONG.replace("method,game,score", "Algorithm,Env ID,Final test return"),
        "Results by game,,\n\n" + LONG + ",,\nCopied from Table 3\n# and checked, twice\n",
        LONG + LONG.splitlines()[0],
        "method,env_id,run1,run2\nA,bigfish,1.5,2.5\nA,fruitbot,-1,3\nB 2,bigfish,4,5\n",
        "game,seed,A,B 2\nbigfish,1,1.5,4\nbigfish,2,2.5,5\nfruitbot,1,-1,\nfruitbot,2,3,\n",
        "method,seed,bigfish,fruitbot\nA,1,1.5,-1\nA,2,2.5,3\nB 2,1,4,\nB 2,2,5,\n",
    ],
)
def test_every_layout_of_runs_reads_the_same(tmp_path, text):
    assert scores_in(tmp_path, text) == RUNS


@pytest.mark.parametrize(
    "text",
    [
        BY_METHOD,
        BY_METHOD + "Mean,0.25,4\n",
        BY_METHOD.replace("game", ""),
        "Game,A,B 2\nBig Fish,1.5 ± 0.2,4 (1.1)\nprocgen-fruitbot-v0,−1.0+/-2,–\n",
        ",game,A,B 2\n0,bigfish,1.5,4\n1,fruitbot,-1,NaN\n",
        "game,A,A std,B 2,B 2 (sd)\nbigfish,1.5,0.2,4,1\nfruitbot,-1,2,,\n",
        ",BigFish,FruitBot,Average\nA,1.5,-1,0.25\nB 2,4,n/a,4\n",
        "method,game,mean,sd\nA,bigfish,1.5,1\nA,fruitbot,-1,1\nB 2,bigfish,4,1\n",
        "game,A (train),A,B 2\nbigfish,9,1.5,4\nfruitbot,9,-1,\n",
        "method,game,train,test\nA,bigfish,9,1.5\nA,fruitbot,9,-1\nB 2,bigfish,9,4\n",
        "method,game,split,score\nA,bigfish,train,9\nA,bigfish,test,1.5\nA,fruitbot,test,-1\nB 2,bigfish,test,4\n",
    ],
)
def test_and_so_does_every_layout_of_means(tmp_path, text):
    assert scores_in(tmp_path, text) == MEANS


@pytest.mark.parametrize("text", ["game,score\nmaze,6\n", "game,score,paper\nmaze,6,2021\n", "maze,heist\n6,\n"])
def test_a_file_without_methods_gives_its_own_name(tmp_path, text):
    assert scores_in(tmp_path, text) == {"Mine": {"maze": [6]}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A,bigfish,1.5\nA,maze,2.5\n", "no row of column names"),
        ("method,game,score\n", "no scores"),
        ("method,game,speed\nA,maze,1\n", "needs one column named score"),
        (LONG.encode("utf-16"), "utf-8"),
        (LONG.replace("fruitbot", "pong"), "line 4: 'pong' is not a game"),
        (LONG.replace("2.5", "good"), "line 3: A on bigfish is 'good', not a return"),
        (LONG.replace("2.5", "2500"), "line 3: A on bigfish is '2500', not a return"),
        (LONG.replace("2.5", "2,5"), "line 3: 4 cells, but the header has 3"),
        (LONG.replace("A,fruitbot,3", ",fruitbot,3"), "line 5: the method's name is empty"),
        (LONG.replace("A,fruitbot,3", "a,fruitbot,3"), "line 5: 'a' was 'A' before"),
        (BY_METHOD + "bigfish,1,2\n", "line 4: A is also on line 2"),
        ("game,A,A\nmaze,1,2\n", "two columns named A"),
        ("method,game,step,score\nA,maze,1000,1\nA,maze,2000,2\n", "line 3: A is also on line 2"),
        ("Game,Theirs,\n,Train,Test\nBigFish,22.0,18.5\n", "line 2: this is a second row of headings"),
        ("Game,Theirs,\n,Seen,Unseen\nBigFish,22.0,18.5\n", "line 3: '18.5' is in a column without a name"),
        ("game,score\nTrain,\nmaze,9\nTest,\nmaze,6\n", "line 2: this is a second row of headings"),
        pytest.param(LONG * 20_000, "over 1 MB", id="huge"),
    ],
)
def test_anything_else_gets_the_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        scores_in(tmp_path, text)
