import pandas as pd
import psycopg

from heartline.pipeline.storage.locations import local_data


def test_postgres_infinity_is_an_open_end_and_a_date_past_pythons_is_text(postgres):
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute(
            """CREATE TABLE patients AS SELECT 'a' AS id, date '1950-01-01' AS birthdate, date 'infinity' AS deathdate,
                'F' AS gender;
            CREATE TABLE encounters (start timestamp, stop timestamptz, patient text);
            INSERT INTO encounters VALUES ('2021-01-01 10:00', 'infinity', 'a'), ('20211-01-01', '-infinity', 'a')"""
        )
    with local_data(postgres) as copy:
        people, stays = (pd.read_parquet(copy / f"{name}.parquet") for name in ("patients", "encounters"))
    assert people.deathdate.isna().all() and stays.stop.isna().all()
    assert list(stays.start) == ["2021-01-01 10:00:00", "20211-01-01 00:00:00"]
