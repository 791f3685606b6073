"""Queries in the manner of TPC-H's, over made-up tables with nulls and decimals, against DuckDB."""

import random
from datetime import date, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cartwheel
from cartwheel import Aggregate, Count, CountDistinct, Max, Mean, Min, Parquet, Quantile, Sum, Top

DAY = date(1995, 3, 15)
TABLES = ("customer", "orders", "lineitem")


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    chance = random.Random(0)

    def rows(count, **makers):
        return [
            {name: make(n) if chance.random() > 0.08 else None for name, make in makers.items()}
            for n in range(count)
        ]

    def one_of(choices):
        return lambda _: chance.choice(choices)

    def cents(most):
        return lambda _: Decimal(chance.randrange(most)).scaleb(-2)

    day = one_of([DAY + timedelta(days) for days in range(-30, 30)])
    made = {
        "customer": rows(60, custkey=int, segment=one_of(["BUILDING", "MACHINERY"])),
        "orders": rows(
            200,
            orderkey=int,
            custkey=one_of(range(15, 70)),
            orderdate=day,
            comment=one_of(["special requests", "none", "soon"]),
        ),
        "lineitem": rows(
            1000,
            orderkey=one_of(range(20, 220)),
            flag=one_of("ANR"),
            status=one_of("FO"),
            quantity=one_of(range(1, 50)),
            price=cents(10_000_000),
            discount=cents(11),
            shipdate=day,
        ),
    }
    folder = tmp_path_factory.mktemp("tables")
    paths = {name: str(folder / f"{name}.parquet") for name in TABLES}
    for name, path in paths.items():
        pq.write_table(pa.Table.from_pylist(made[name]), path, row_group_size=50)
    return paths


@pytest.fixture
def sql(tables):
    with duckdb.connect() as database:
        for name, path in tables.items():
            database.read_parquet(path).create_view(name)
        yield lambda query: database.execute(query).fetchall()


@pytest.fixture
def run(inline, tables):
    """Return a query's pairs, which must be the same for any number of tasks."""

    def run(query):
        def flow(customer, orders, lineitem):
            return query(*(files.read(Parquet()) for files in (customer, orders, lineitem)))

        plugin = cartwheel.Plugin(flow=flow)
        few, many = (
            list(inline.submit(plugin, tables, maps=tasks, reducers=tasks).results())
            for tasks in (1, 3)
        )
        assert repr(few) == repr(many)
        assert few
        return few

    return run


def revenue(item):
    price, discount = item["price"], item["discount"]
    return None if price is None or discount is None else price * (1 - discount)


def test_pricing_summary(run, sql):
    def query(customer, orders, lineitem):
        return (
            lineitem.filter(lambda _, item: item["shipdate"] and item["shipdate"] <= DAY)
            .map(lambda _, i: [((i["flag"], i["status"]), i | {"revenue": revenue(i)})])
            .reduce(
                Aggregate(
                    items=Count,
                    priced=("price", Count),
                    quantity=("quantity", Sum),
                    revenue=("revenue", Sum),
                    orders=("orderkey", CountDistinct),
                    first=("shipdate", Min),
                    dearest=("price", Max),
                    mean_quantity=("quantity", Mean),
                    mean_price=("price", Mean),
                    p90=("price", Quantile(0.9)),
                    median=("quantity", Quantile(0.5)),
                )
            )
        )

    expected = sql(
        f"""
        select flag, status, count(*), count(price), sum(quantity), sum(price * (1 - discount)),
            count(distinct orderkey), min(shipdate), max(price),
            avg(quantity), avg(price), quantile_cont(price::double, 0.9), median(quantity)
        from lineitem where shipdate <= '{DAY}' group by all order by all nulls first
        """
    )
    found = [(*key, *row.values()) for key, row in run(query)]
    assert [row[:9] for row in found] == [row[:9] for row in expected]
    for ours, theirs in zip(found, expected, strict=True):  # DuckDB rounds on its way to these
        assert list(map(float, ours[9:])) == pytest.approx(theirs[9:], rel=1e-12)


def test_shipping_priority(run, sql):
    def query(customer, orders, lineitem):
        return (
            customer.filter(lambda _, row: row["segment"] == "BUILDING")
            .join(orders.filter(lambda _, o: o["orderdate"] and o["orderdate"] < DAY), on="custkey")
            .join(
                lineitem.filter(lambda _, i: i["shipdate"] and i["shipdate"] > DAY), on="orderkey"
            )
            .map(lambda _, row: [((row["orderkey"], row["orderdate"]), revenue(row))])
            .reduce(Aggregate(revenue=Sum))
            .map(lambda key, row: [((), (row["revenue"], *key))])
            .reduce(Top(10))
        )

    assert run(query)[0][1] == sql(
        f"""
        select sum(price * (1 - discount)), orderkey, orderdate
        from customer join orders using (custkey) join lineitem using (orderkey)
        where segment = 'BUILDING' and orderdate < '{DAY}' and shipdate > '{DAY}'
        group by all order by all desc nulls last limit 10
        """
    )


def test_customer_distribution(run, sql):
    def query(customer, orders, lineitem):
        ordinary = orders.filter(lambda _, o: o["comment"] and "special" not in o["comment"])
        return (
            customer.join(ordinary, how="left", on="custkey")
            .map(lambda _, row: [(row["custkey"], row)])
            .reduce(Aggregate(orders=("orderkey", Count)))
            .map(lambda _, row: [(row["orders"], None)])
            .reduce(Count)
        )

    assert run(query) == sql(
        """
        select n, count(*) from (
            select customer.custkey, count(orderkey) as n from customer left join orders
            on customer.custkey = orders.custkey and comment not like '%special%' group by all
        ) group by all order by all
        """
    )


@pytest.mark.parametrize("how", ["inner", "left", "outer", "semi", "anti"])
def test_each_kind_of_join(run, sql, how):
    found = run(lambda _, orders, lineitem: orders.join(lineitem, how=how, on="orderkey"))
    kind = "full" if how == "outer" else how
    expected = sql(f"select * from orders {kind} join lineitem using (orderkey)")
    assert sorted(repr(tuple(row.values())) for _, row in found) == sorted(map(repr, expected))
