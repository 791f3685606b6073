from cartwheel.engine.kernel.from_arrow import arrow_rows, arrow_values
